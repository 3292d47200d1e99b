PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
GITEA ?= .servers/gitea/bin/gitea

.PHONY: demo test test-gitea lint

demo: $(VENV)/.runtime
	$(BIN)/hagrid demo

test: lint
	$(BIN)/pytest -q -n 3

test-gitea: $(VENV)/.dev $(GITEA)
	GITEA=$(GITEA) $(BIN)/pytest -q tests/real_servers/test_real_gitea.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.runtime: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ $(VENV)/.runtime

.servers/gitea/bin/gitea:
	sh tests/real_servers/install_gitea.sh "$(CURDIR)/.servers/gitea"
