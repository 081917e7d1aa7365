# `sfc-nfp plugin build` builds the plug-in itself. This file only checks its source.

BUILD ?= build/checks
SOURCES := $(wildcard src/*.c bench/*.c tests/*.c)
HEADERS := $(wildcard src/*.h tests/*.h)
DPDK_FLAGS = $(patsubst -I%,-isystem%,$(shell pkg-config --cflags libdpdk))

# With __SCE__, clang reads only the intrinsics that the target has, which is most of a small file's time.
TIDY_FLAGS = -std=c17 -D_GNU_SOURCE -D__SCE__ -DFUZZ=1 -Isrc $(DPDK_FLAGS) \
	-Xclang -analyzer-config -Xclang max-nodes=75000

.PHONY: check lint test format clean

check: lint test

lint:
	clang-format --dry-run --Werror $(SOURCES) $(HEADERS)
	ls -S $(SOURCES) | xargs -P "$$(nproc)" -I FILE clang-tidy --quiet FILE -- $(TIDY_FLAGS)

test: $(BUILD)/build.ninja
	meson test -C $(BUILD) --print-errorlogs

$(BUILD)/build.ninja:
	CC=clang meson setup $(BUILD) -Dchecks=true -Dwerror=true -Ddebug=true -Doptimization=1 \
		-Db_lto=false -Db_lundef=false -Dc_args=-D__SCE__

format:
	clang-format -i $(SOURCES) $(HEADERS)

clean:
	rm -rf build
