PYTHON ?= python3
BIN := .venv/bin
# Most of the installed modules are never imported, so each is compiled on its first use.
INSTALL := $(BIN)/pip install --quiet --no-compile
DEMO := crossdec/demo
unexport PYTHONDONTWRITEBYTECODE  # the tests start many processes, which would each compile the package
show = $(BIN)/crossdec translate --model $(1) --input runs/demo.en --output runs/demo.fr --overwrite \
	&& paste runs/demo.en runs/demo.fr | awk -F '\t' '{ print "  " $$1 " → " $$2 }'

.PHONY: demo test quick lint

demo: .venv/installed
	$(BIN)/crossdec train $(DEMO)/train.tsv --valid $(DEMO)/valid.tsv --source-lang en --target-lang fr \
		--max-steps 300 --minutes 1.5 --dropout 0.1 --output runs/demo --overwrite
	@echo; echo "The model just trained. Only the first sentence was among its pairs:"
	@{ echo "I am good"; cut -f1 $(DEMO)/unseen.tsv; } > runs/demo.en
	@$(call show,runs/demo)
	@echo; echo "The starter model, which ships with the package:"
	@printf '%s\n' "I am good" "Where is the train station?" "She has never been to Paris." > runs/demo.en
	@$(call show,starter)
	@echo; $(BIN)/crossdec explain "I am good" --target "Je vais bien" --output runs/demo.html --overwrite > /dev/null

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

quick: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m "not heavy and not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# torch goes first and alone, so that pip's settings choose its build.
.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[dev,server]"
	touch $@
