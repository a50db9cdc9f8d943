BIN := .venv/bin
# `accept` installs nothing: it runs in the PYTHON that is given, or in .venv, or in python3.
AT_HAND := $(or $(PYTHON),$(wildcard $(BIN)/python),python3)
PYTHON ?= python3
EXTRAS := serve,modelscope,otel,plot,watermark,wyoming
INSTALL = $(BIN)/uv pip install --python $(BIN)/python $(BYTECODE)
NEXT := build/omni-next
NEXT_TESTS := e2e/plain e2e/tight e2e/offline tests/backends tests/simulation
# Without bytecode, vLLM takes minutes to start. Tests write it for just what they import.
install demo: BYTECODE := --compile-bytecode
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-omni-next accept lint train-demo

install: .venv/serve.done

demo: .venv/serve.done
	$(BIN)/voxcpm2-talker serve demo $(ARGS)

# Three workers keep two cores busy, since many tests wait. Tiny models can use only one thread.
# Huge pages spare most of the faults that large tensors cost.
test: .venv/warm.done .venv/frameworks.done
	OMP_NUM_THREADS=1 GLIBC_TUNABLES=glibc.malloc.hugetlb=1 \
		$(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

# The suites that depend on vllm-omni's version, on the newer one that we serve on.
test-omni-next: $(NEXT)/dev.done
	OMP_NUM_THREADS=1 $(NEXT)/bin/pytest $(or $(ARGS),$(NEXT_TESTS))

accept:
	$(AT_HAND) -m accept $(if $(MODEL),--model '$(MODEL)') $(if $(WHISPER),--whisper '$(WHISPER)') \
		$(if $(OUT),--out '$(OUT)') $(ARGS)

lint: .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# glibc would hand each step's memory back to the system, and fault it in again for the next.
train-demo: .venv/dev.done
	$(INSTALL) --group train
	MALLOC_TRIM_THRESHOLD_=4000000000 MALLOC_MMAP_THRESHOLD_=1000000000 \
		$(BIN)/python -m training.train_demo build/demo-parts build/demo

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/serve.done: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[$(EXTRAS)]'
	touch $@

# The authors' package is the tests' reference. Its declared dependencies are a web demo's.
.venv/dev.done: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[$(EXTRAS)]' --group dev
	$(INSTALL) --no-deps voxcpm==2.0.3
	touch $@

.venv/warm.done: .venv/dev.done
	$(BIN)/python -m tests.warm
	touch $@

.venv/frameworks.done: e2e/frameworks/requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/frameworks
	$(BIN)/uv pip install --quiet --python .venv/frameworks/bin/python -r $<
	$(BIN)/uv pip install --quiet --python .venv/frameworks/bin/python --no-deps \
		--target .venv/frameworks/pipecat-1.19 pipecat-ai==1.19.0
	touch $@

$(NEXT)/dev.done: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(NEXT)
	$(BIN)/uv pip install --python $(NEXT)/bin/python --group dev \
		--editable '.[$(subst serve,serve-next,$(EXTRAS))]'
	$(BIN)/uv pip install --python $(NEXT)/bin/python --no-deps voxcpm==2.0.3
	touch $@
