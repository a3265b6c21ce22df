import pytest

from crossdec.text.languages import base_language, find_language, language_tag, posix_locale


@pytest.mark.parametrize("label", ["EN", "en-US", "en_XX", "eng", "eng_Latn", "English", "en_US.UTF-8"])
def test_spellings_of_a_language_find_each_other(label):
    assert find_language("en", ["id", label, "fr"]) == label
    assert find_language(label, ["de", "en"]) == "en"


@pytest.mark.parametrize(
    ("wanted", "offered", "found"),
    [
        ("en", ["en-US", "EN", "en"], "en"),
        ("en", ["en-GB", "English"], "English"),
        ("en-US", ["en-GB", "en"], "en"),
        ("en-US", ["en-GB"], None),
        ("fr-CA", ["French (France)", "French (Canada)"], "French (Canada)"),
        ("zh-TW", ["zho_Hans", "zho_Hant"], "zho_Hant"),
        ("zh-Hans", ["zh-TW", "zh-CN"], "zh-CN"),
        ("zh", ["cmn"], "cmn"),
        ("sr@latin", ["srp_Cyrl", "srp_Latn"], "srp_Latn"),
        ("sr@latin", ["srp_Cyrl"], None),
        ("ca-valencia", ["ca", "ca@valencia"], "ca@valencia"),
        ("no", ["nno", "nob"], "nob"),
        ("nb", ["nn", "no"], "no"),
        ("nb", ["no", "nob_Latn"], "nob_Latn"),
        ("nn", ["no", "nb"], None),
        ("pt-BR", ["por", "pob"], "pob"),
        ("he", ["iw"], "iw"),
        ("src", ["tgt", "src"], "src"),
        ("xx1", ["xx2", "xx1"], "xx1"),
        ("x-home", ["x-away"], None),
        ("fr", ["French notes", ""], None),
        ("fr", [], None),
    ],
)
def test_find_language(wanted, offered, found):
    assert find_language(wanted, offered) == found


@pytest.mark.parametrize(
    ("wanted", "offered"), [("en", ["en-US", "en-GB"]), ("zh", ["zho_Hans", "zho_Hant"])]
)
def test_ambiguity_lists_the_candidates(wanted, offered):
    with pytest.raises(ValueError, match="'{}' or '{}'".format(*offered)):
        find_language(wanted, ["de", *offered])


def test_base_language():
    labels = ["fra_Latn", "fr-CA", "French", "fr_XX", "中文", "xx1", "target", ""]
    assert [base_language(label) for label in labels] == ["fr", "fr", "fr", "fr", "zh", None, None, None]


@pytest.mark.parametrize(
    ("named", "own", "tag", "posix"),
    [
        ("fr-ca", "fra_Latn", "fr-CA", "fr_CA"),
        ("French (Canada)", "fr", "fr-CA", "fr_CA"),
        (None, "fr_XX", "fr", "fr"),
        ("pt", "pt-BR", "pt-BR", "pt_BR"),
        ("zh", "zho_Hant", "zh-Hant", "zh_Hant"),
        ("zh-TW", "zho_Hant", "zh-TW", "zh_TW"),
        ("sr@latin", "sr", "sr-Latn", "sr@latin"),
        ("sr_RS.UTF-8@latin", "sr", "sr-Latn-RS", "sr_RS@latin"),
        ("sr@ijekavianlatin", "sr", "sr-Latn-ijekavsk", "sr@ijekavianlatin"),
        ("ca-valencia", "ca", "ca-valencia", "ca@valencia"),
        ("de_DE@euro", "de", "de-DE", "de_DE"),
    ],
)
def test_a_region_a_script_and_a_variant_are_kept_in_both_spellings(named, own, tag, posix):
    assert language_tag(named, own) == tag == language_tag(posix)
    assert posix_locale(tag) == posix
