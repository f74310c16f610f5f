# Each target makes the virtual environment that it needs. Only Python 3.11+ and make are assumed.
PYTHON ?= python3
ARCH ?= $(shell uname -m)
SEED ?= 2
BIN := .venv/bin
INSTALLED := .venv/.installed
# Without bytecode, every command that a test starts would first compile the project.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test interop lint node-peers snap7-peer docs bench bench-wide bench-modbus bench-s7 flash history year soak faults mutation wheels pins

demo: $(INSTALLED)
	$(BIN)/plantgate demo

test: $(INSTALLED)
	$(BIN)/pytest -n 4 --dist loadgroup --no-loadscope-reorder

# Against servers that take minutes to install. Each conda-forge package goes in a folder of .peers/.
PEERS := .peers/llama .peers/mysql .peers/rabbitmq
.peers/llama: PACKAGE := llama.cpp>=9222[build=cpu*]
.peers/mysql: PACKAGE := mysql-server>=8
.peers/rabbitmq: PACKAGE := rabbitmq-server=4.2

interop: $(INSTALLED) node-peers $(PEERS)
	PLANTGATE_NO_SKIPS=1 $(BIN)/pytest tests/interop

.peers/%:
	@command -v micromamba >/dev/null || { echo "make interop gets $* from conda-forge, so it needs" \
		"micromamba on PATH: https://mamba.readthedocs.io"; exit 1; }
	micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --override-channels --channel conda-forge \
		"$(PACKAGE)" || { rm -rf $@; exit 1; }

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The independent OPC UA server, MQTT broker and Sparkplug node that some tests talk to.
node-peers:
	npm install --prefix tests/node --no-audit --no-fund

# The C Snap7 library, whose server and client the S7 tests talk to. Later releases replace it with Python.
snap7-peer:
	test -x .peers/snap7/bin/pip || $(PYTHON) -m venv .peers/snap7
	.peers/snap7/bin/pip install --quiet --only-binary :all: python-snap7==2.0.2

docs: $(INSTALLED)
	$(BIN)/plantgate schema > configs/plantgate.schema.json
	$(BIN)/plantgate schema --reference > docs/reference.md

bench bench-wide bench-modbus bench-s7 flash history year soak faults: export PYTHONPATH := tests

bench: $(INSTALLED) node-peers
	@node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' \
		|| { echo "Node-RED 5 needs Node.js 22 or later on PATH."; exit 1; }
	npm install --prefix benchmarks/node-red --no-audit --no-fund
	$(BIN)/python benchmarks/side_by_side.py
	$(BIN)/python benchmarks/historians.py victoria
	$(BIN)/python benchmarks/historians.py postgresql --rate 0 --alone

bench-wide: $(INSTALLED) node-peers snap7-peer
	for name in latency wide burst agent_overhead console interfaces backtest everything; do $(BIN)/python benchmarks/$$name.py || exit; done

bench-modbus: $(INSTALLED)
	npm install --prefix benchmarks/node-red --no-audit --no-fund
	$(BIN)/python benchmarks/modbus.py

bench-s7: $(INSTALLED) snap7-peer
	npm install --prefix benchmarks/node-red --no-audit --no-fund
	$(BIN)/python benchmarks/s7.py

flash: $(INSTALLED)
	$(BIN)/python benchmarks/flash.py

history: $(INSTALLED)
	$(BIN)/python benchmarks/history.py $(if $(CSV),--csv $(CSV))

year: $(INSTALLED)
	$(BIN)/python benchmarks/year.py

soak: $(INSTALLED)
	$(BIN)/python benchmarks/soak.py

faults: $(INSTALLED)
	$(BIN)/python -m faults --faults 10000 --seed $(SEED)

mutation: $(INSTALLED)
	$(BIN)/python benchmarks/mutation.py

wheels:
	systemd/wheels.sh $(ARCH)

pins: $(INSTALLED)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
