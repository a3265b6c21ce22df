"""Languages, sentences and protected spans: strings only, no torch."""
