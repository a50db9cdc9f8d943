PYTHON ?= python3
BIN := .venv/bin
# Without bytecode, vLLM takes minutes to start.
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode

.PHONY: install demo test lint

install: .venv/serve.done

demo: .venv/serve.done
	$(BIN)/voxcpm2-talker serve demo $(ARGS)

test: .venv/dev.done
	$(BIN)/pytest $(ARGS)

lint: .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/serve.done: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[serve]'
	touch $@

# The authors' package is the tests' reference. Its declared dependencies are a web demo's.
.venv/dev.done: .venv/serve.done
	$(INSTALL) --editable '.[serve]' --group dev
	$(INSTALL) --no-deps voxcpm==2.0.3
	touch $@
