# `sfc-nfp plugin build` builds the plug-in itself. This file only checks its source.

BUILD ?= build/checks
SOURCES := $(wildcard src/*.c modules/*/*.c bench/*.c tests/*.c tests/modules/*.c)
HEADERS := $(wildcard src/*.h modules/*/*.h bench/*.h tests/*.h tests/modules/*.h)
NEEDS := libdpdk $(foreach list,$(wildcard modules/*/needs),$(file <$(list)))
NEEDED_FLAGS = $(patsubst -I%,-isystem%,$(shell pkg-config --cflags $(NEEDS)))

# With __SCE__, clang reads only the intrinsics that the target has, which is most of a small file's time.
TIDY_FLAGS = -std=c23 -D_GNU_SOURCE -D__SCE__ -DFUZZ=1 -Isrc -Itests $(NEEDED_FLAGS) \
	$(addprefix -I,$(wildcard modules/*)) \
	-Xclang -analyzer-config -Xclang max-nodes=75000

.PHONY: check lint test format clean

check: lint test

lint:
	clang-format-22 --dry-run --Werror $(SOURCES) $(HEADERS)
	ls -S $(SOURCES) | xargs -P "$$(nproc)" -I FILE clang-tidy-22 --quiet FILE -- $(TIDY_FLAGS)

test: $(BUILD)/build.ninja
	meson test -C $(BUILD) --print-errorlogs

# meson lists these folders when it is set up.
$(BUILD)/build.ninja: $(wildcard modules modules/* tests/modules)
	CC=clang-22 meson setup $(if $(wildcard $@),--reconfigure) $(BUILD) -Dchecks=true -Dwerror=true -Ddebug=true -Doptimization=1 \
		-Db_lto=false -Db_lundef=false -Dc_args=-D__SCE__

format:
	clang-format-22 -i $(SOURCES) $(HEADERS)

clean:
	rm -rf build
