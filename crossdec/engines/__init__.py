"""Token ids in, hypotheses out: torch, CTranslate2, and their tuning for one kind of device."""
