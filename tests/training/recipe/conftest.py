import pytest

from crossdec.data import audit

FINDINGS = {}


@pytest.fixture(autouse=True)
def each_corpus_is_audited_once(monkeypatch):
    """Most tests train on the same pairs, whose audit is slow and always finds the same."""
    real = audit.audit

    def remembering(pairs, **options):
        if options:  # not the audit before training
            return real(pairs, **options)
        if pairs.key not in FINDINGS:
            FINDINGS[pairs.key] = real(pairs)
        return FINDINGS[pairs.key]

    monkeypatch.setattr(audit, "audit", remembering)
