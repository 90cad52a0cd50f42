# Sourced by serve and test, which set $root. Set PYTHON to choose the interpreter of a new .venv.
venv=$root/.venv

fail() {
    echo "$0: $*" >&2
    exit 1
}

find_python() {
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11 python3.10}; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && return
    done
    fail "Python 3.10 or newer is needed; install it, or name it in PYTHON"
}

# install_project NAME [EXTRAS]: make .venv and install the checkout into it, unless that is done.
install_project() {
    stamp=$venv/installed-$1
    wanted="$root $(cksum <"$root/setup.py")"
    if [ -x "$venv/bin/python" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; then
        return
    fi
    # The commands in a venv name its path, so they stop working when the checkout moves.
    if ! "$venv/bin/pip" --version >/dev/null 2>&1; then
        find_python
        echo "Making $venv" >&2
        "$python" -m venv --clear "$venv" >&2 ||
            fail "could not make a venv; on Debian and Ubuntu, install python3-venv"
    fi
    echo "Installing mhs into $venv" >&2
    "$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root${2:-}" >&2 ||
        fail "pip could not install mhs"
    echo "$wanted" >"$stamp"
}
