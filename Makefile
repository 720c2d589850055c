# Each target makes its own virtual environment and installs what it needs.
.PHONY: demo test lint bench

demo test lint bench:
	@ci/$@
