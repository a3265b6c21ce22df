from crossdec.data.augmentation import Augmenter  # noqa  FORWARD
