# Each target does its own set-up. All need Python 3.11+; those that use peers also need npm and git.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
FRAMEWORKS_VENV ?= .peers/frameworks
PORTABLE := --portable -m 'not (interop or installs or nginx)'

export HAYSTACK_TELEMETRY_ENABLED := False
export PATH := $(PATH):$(CURDIR)/.peers/nginx/usr/sbin:/usr/sbin
export PIP_DISABLE_PIP_VERSION_CHECK := 1
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test drills docs lint format peers interop frameworks framework-tests framework-types installs conformance nginx openapi windows workflows soak python313 lowest bench growth

demo: $(VENV)/.runs
	@$(BIN)/python examples/round_trip.py

test: $(READY)
	$(BIN)/pytest -q -n 3 --dist worksteal

drills: $(READY)
	$(BIN)/pytest -q -n 3 --dist worksteal -m 'slow and not (interop or nginx)'

docs: $(VENV)/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build
	@echo "Open site/index.html"

# mypy checks manual/ too, against the types of the extra `docs`.
lint: $(READY) $(VENV)/.docs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix --exit-zero --quiet
	$(BIN)/ruff format

interop: $(READY) peers
	$(BIN)/pytest -q -n 2 -m interop

frameworks: $(FRAMEWORKS_VENV)/.ready
	$(MAKE) -j2 --output-sync framework-tests framework-types

framework-tests: $(FRAMEWORKS_VENV)/.ready
	$(<D)/bin/pytest -q -m frameworks tests/frameworks

framework-types: $(FRAMEWORKS_VENV)/.ready
	$(<D)/bin/mypy --cache-dir $(<D)/mypy_cache mcpbridge/invoker/search/model.py $$(find mcpbridge/integrations -name '*.py')

installs: $(READY)
	$(BIN)/pytest -q -m installs

conformance: $(READY) .peers/node/.ready
	$(BIN)/python -m tests.conformance.run

nginx: $(READY) .peers/redis/.ready
	command -v nginx >/dev/null || $(MAKE) .peers/nginx/.ready
	$(BIN)/pytest -q -n 2 --dist loadfile -m nginx

openapi: $(READY) .peers/gitea/.ready .peers/descriptions/.ready
	$(BIN)/pytest -q tests/openapi/real_apis.py

# WINDOWS narrows the run, as in WINDOWS="tests/cli -k spinner".
windows: .peers/windows/.ready
	tests/windows/wine.sh $(<D) python -m pytest -q -n 3 --dist worksteal --timeout 300 $(PORTABLE) $(WINDOWS)

workflows: .peers/actionlint/.ready
	.peers/actionlint/bin/actionlint

soak: $(READY)
	$(BIN)/python -m tests.soak.run $(SOAK)

python313:
	test -x .peers/python313/bin/python || micromamba create -q -y -p .peers/python313 -c conda-forge python=3.13
	$(MAKE) test drills PYTHON=.peers/python313/bin/python VENV=.peers/venv313

# Our own dependencies at their floors, with test tools that fit them.
lowest: $(READY)
	$(BIN)/uv venv -q --clear -p $(BIN)/python .peers/lowest
	$(BIN)/uv pip compile -q -p .peers/lowest --resolution lowest-direct --no-deps pyproject.toml > .peers/lowest/floors.txt
	$(BIN)/uv pip install -q -p .peers/lowest --compile-bytecode -c .peers/lowest/floors.txt -e '.[dev]' fastapi==0.120.0
	.peers/lowest/bin/pytest -q -n 3 --dist worksteal -m 'not (interop or installs or nginx)'

growth: $(READY)
	$(BIN)/python -m benchmarks.growth

# BENCH chooses rows, as in BENCH="--only guarded start --rounds 3". What only the others need is not installed.
bench_needs = $(if $(filter --only,$(BENCH)),$(if $(filter $1,$(BENCH)),$2),$2)
bench: $(READY) .peers/node/.ready .peers/sdk/.ready .peers/fastmcp/.ready \
		$(call bench_needs,client,.peers/haystack/.ready) \
		$(call bench_needs,openapi,.peers/gitea/.ready .peers/descriptions/.ready)
	$(BIN)/python -m benchmarks.compare $(BENCH)

peers: .peers/node/.ready .peers/time/.ready .peers/git/.ready .peers/sdk1/.ready .peers/fastmcp_tasks/.ready

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runs: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	@touch $@

$(READY): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev,redis]'
	@touch $@ $(VENV)/.runs

$(VENV)/.docs: pyproject.toml constraints.txt | $(READY)
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[docs]'
	@touch $@

# With pins of its own, since Google's ADK holds OpenTelemetry and tenacity below those of constraints.txt.
$(FRAMEWORKS_VENV)/.ready: pyproject.toml tests/frameworks/constraints.txt | $(READY)
	$(BIN)/uv venv -q --allow-existing -p $(BIN)/python $(@D)
	$(BIN)/uv pip install -q -p $(@D) -c tests/frameworks/constraints.txt \
		-e '.[dev,adk,embeddings,gemini,langchain,openai-agents,pydantic-ai]' pandas sqlalchemy $(PEER_fastmcp)
	@touch $@

.peers/node/.ready: tests/interop/package.json
	mkdir -p $(@D) && cp $< $(@D)
	cd $(@D) && npm install --silent --no-audit --no-fund
	@touch $@

.peers/descriptions/.ready: tests/openapi/package.json
	mkdir -p $(@D) && cp $< $(@D)
	cd $(@D) && npm install --silent --no-audit --no-fund --ignore-scripts
	@touch $@

.peers/gitea/.ready:
	micromamba create -q -y -p $(@D) -c conda-forge gitea=1.25
	@touch $@

# Unpacked, since installing the package would also start a service on port 80.
.peers/nginx/.ready:
	mkdir -p $(@D)
	cd $(@D) && (apt-get download -qq nginx || (apt-get update -qq && apt-get download -qq nginx)) && dpkg -x nginx_*.deb .
	@touch $@

# Unpacked too, with those of its libraries that this machine lacks.
MISSING = $$(apt-get install -s --no-install-recommends redis-tools | awk '/^Inst/ {print $$2}')
.peers/redis/.ready:
	mkdir -p $(@D)
	cd $(@D) && fetch() { apt-get download -qq redis-server redis-tools $(MISSING); } && \
		(fetch || (apt-get update -qq && fetch)) && for package in *.deb; do dpkg -x $$package . || exit; done
	@touch $@

.peers/windows/.ready: tests/windows/wine.sh pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt uv
	$< $(@D) set-up $(BIN)/uv
	@touch $@

.peers/actionlint/.ready:
	micromamba create -q -y -p $(@D) -c conda-forge actionlint=1.7.12
	@touch $@

# Each Python peer has a virtualenv of its own, since they need different versions of the SDK.
PEER_time := mcp-server-time==2026.10.19
PEER_git := mcp-server-git==2026.10.19
PEER_sdk1 := mcp==1.30.0
PEER_sdk := mcp==2.4.1
PEER_fastmcp := fastmcp==4.2.10
PEER_fastmcp_tasks := fastmcp-tasks==4.2.8 fastmcp==4.2.8
PEER_haystack := mcp-haystack==2.1.1

.peers/%/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q $(PEER_$*)
	@touch $@
