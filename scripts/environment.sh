# Sourced by the other scripts. `prepare EXTRA` sets $python to an interpreter that has convgen
# and that extra of pyproject.toml. CONVGEN_VENV names a virtual environment to use as it is.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Stock IREE and PyTorch's Inductor cannot link from a path with a space.
venvs=$root
[[ $root != *[[:space:]]* ]] || venvs=${XDG_CACHE_HOME:-$HOME/.cache}/convgen-$(cksum <<<"$root" | cut -d ' ' -f 1)

# Python compiles the modules that it imports, and keeps them: pip would compile every one.
unset PYTHONDONTWRITEBYTECODE

fail() {
    echo "error: $*" >&2
    exit 1
}

find_python() {
    for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    fail "convgen needs Python 3.11 or later. Install it, or name it in PYTHON."
}

prepare() {
    local extra=$1 venv=${CONVGEN_VENV:-$venvs/.venv-$1} base wanted
    python=$venv/bin/python
    if [ -n "${CONVGEN_VENV:-}" ]; then
        [ -x "$python" ] || fail "CONVGEN_VENV=$CONVGEN_VENV is not a virtual environment."
        python=$(cd "$venv" && pwd)/bin/python
        return
    fi
    # The stamp is written last, so an install that was cut short, moved or outdated is redone.
    wanted="$root $(cksum <"$root/pyproject.toml")"
    if [ -x "$python" ] && [ "$(cat "$venv/stamp" 2>/dev/null)" = "$wanted" ]; then
        return
    fi
    base=$(find_python)
    echo "Installing convgen[$extra] into $venv" >&2
    "$base" -m venv "$venv"
    "$python" -m pip install --quiet --no-compile --editable "$root[$extra]" >&2
    echo "$wanted" >"$venv/stamp"
}
