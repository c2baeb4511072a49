PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt --editable

# The tests start hundreds of peers, each of which would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test lint test-install test-docker test-netns dev

help:
	@echo 'make demo          solve a sample problem on 4 local peers'
	@echo 'make test          run the tests'
	@echo 'make lint          check style, types and import layers'
	@echo 'make test-install  install the wheel, the sdist and the repository, and try the lowest versions'
	@echo 'make test-docker   test the image and Compose; needs Docker'
	@echo 'make test-netns    test across network namespaces; needs Linux and root'
	@echo 'make dev           only set up $(VENV), as all of these do first'

demo: $(VENV)/has-peermv
	$(BIN)/peermv demo --peers 4

# More processes than two cores have, since many tests only wait for a timeout.
test: dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-install test-docker: test-%: dev
	$(BIN)/pytest -m $*

# These mostly wait for timeouts, each in namespaces of its own.
test-netns: dev
	$(BIN)/pytest -m netns --numprocesses 3 --dist loadfile tests/netns

dev: $(VENV)/has-dev-tools

# pip comes last, so an environment that failed halfway is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo 'peermv needs Python 3.11 or newer. Name one: make $(MAKECMDGOALS) PYTHON=python3.13' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-peermv: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(VENV)/has-dev-tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/has-peermv
