# Each target installs what it needs first: Debian packages, then .venv/.

# The fuzz tests need the release in .python-version, since atheris has no build for a later one.
PYTHON ?= $(or $(shell command -v python$(file <.python-version)),python3)
BIN := .venv/bin
VENV := .venv/.installed
export PATH := $(PATH):/usr/sbin:/sbin

# The lab needs root. As root, Python must leave no files of its own in a user's checkout.
ifneq ($(shell id -u),0)
AS_ROOT := sudo env "PATH=$(PATH)" PYTHONDONTWRITEBYTECODE=1 \
	HYPOTHESIS_STORAGE_DIRECTORY=/var/cache/sfc-nfp/hypothesis \
	$(if $(SFC_NFP_CORPUS),"SFC_NFP_CORPUS=$(SFC_NFP_CORPUS)")
endif

.PHONY: demo test openstack odl odl-tests unit lint lab-packages all-packages
.PHONY: lab-tests later-lab-tests openstack-tests other-tests

demo: lab-packages $(VENV)
	$(AS_ROOT) $(BIN)/sfc-nfp demo

PYTEST := pytest -p no:cacheprovider
define OPENSTACK_TESTS
$(BIN)/sfc-nfp lab openstack install
$(AS_ROOT) .venv-openstack/bin/$(PYTEST) tests/openstack
endef
define ODL_TESTS
$(AS_ROOT) $(BIN)/sfc-nfp odl build --checks
$(AS_ROOT) $(BIN)/$(PYTEST) tests/odl
endef

# These mostly wait for daemons, so three run side by side.
test: all-packages $(VENV)
	$(MAKE) --jobs=3 --keep-going lab-tests openstack-tests other-tests later-lab-tests

LATER := $(wildcard tests/lab/test_[s-z]*.py)
# They poll without sleeping, so they come last, when the machine is quietest.
BUSY := tests/lab/test_bench_runs.py tests/lab/test_bench_apps.py

lab-tests:
	$(AS_ROOT) $(BIN)/$(PYTEST) $(filter-out $(LATER) $(BUSY),$(wildcard tests/lab/test_*.py)) $(BUSY)

later-lab-tests:
	$(AS_ROOT) $(BIN)/$(PYTEST) $(LATER)

openstack-tests:
	$(OPENSTACK_TESTS)

other-tests:
	$(ODL_TESTS)
	$(AS_ROOT) $(BIN)/$(PYTEST) tests/unit tests/fuzz
	$(MAKE) -C dataplane check

openstack: all-packages $(VENV)
	$(OPENSTACK_TESTS)

odl: $(VENV)
	$(BIN)/sfc-nfp odl run

odl-tests: lab-packages $(VENV)
	$(ODL_TESTS)

unit: lab-packages $(VENV)
	$(BIN)/pytest tests/unit

lint: all-packages $(VENV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	shellcheck .ci/run scripts/* devstack/plugin.sh devstack/settings sfc_nfp/lab/openstack/*.sh

lab-packages:
	@scripts/install-packages base lab

all-packages:
	@scripts/install-packages base lab openstack checks

$(VENV): setup.cfg pyproject.toml .python-version | lab-packages
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test]'
	$(BIN)/python -m compileall -q sfc_nfp analyzer queueing
	touch $@
