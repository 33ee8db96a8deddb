# shellcheck shell=bash
# Sourced by the other scripts. Installs the real servers that they use under target/parts.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
parts=$PWD/target/parts
mkdir -p "$parts/bin"
export PATH=$parts/bin:$PATH

# Installs a Debian package unless the command that follows its name succeeds.
need_package() {
    local package=$1 sudo=
    shift
    "$@" >/dev/null 2>&1 && return
    [ "$(id -u)" = 0 ] || sudo=sudo
    echo "Installing $package" >&2
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$package" >/dev/null
}

need_compiler() {
    need_package build-essential cc --version
}

# The programs of the Debian package $1 that follow. Installing it would start a service on every address, and need root.
need_unpacked() {
    local package=$1 work=$parts/apt program
    shift
    [ -x "$parts/bin/$1" ] && return
    echo "Unpacking $package" >&2
    local options=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
    mkdir -p "$work/lists/partial" "$work/cache/archives/partial"
    (cd "$work" && { apt-get -qq download "$package" 2>/dev/null ||
        { apt-get "${options[@]}" update && apt-get "${options[@]}" download "$package"; }; })
    dpkg-deb --extract "$work/$package"_*.deb "$work/unpacked"
    for program; do
        mv "$(find "$work/unpacked" -type f -path "*bin/$program")" "$parts/bin/$program"
    done
    rm -r "$work"
}

need_nats_server() {
    need_unpacked nats-server nats-server
}

# The Python that runs the linters, the test servers and the example router. It is made again when its list changes.
need_python() {
    cmp --silent tests/parts/requirements.txt "$parts/python/stamp" && return
    need_package python3-venv python3 -c 'import ensurepip'
    echo "Installing the Python packages" >&2
    python3 -m venv --clear "$parts/python"
    "$parts/python/bin/pip" install --quiet --disable-pip-version-check -r tests/parts/requirements.txt
    cp tests/parts/requirements.txt "$parts/python/stamp"
}

# A further virtual environment called $1, with the packages that follow.
need_venv() {
    local folder=$parts/$1
    shift
    [ "$(cat "$folder/stamp" 2>/dev/null)" = "$*" ] && return
    echo "Installing $*" >&2
    python3 -m venv --clear --without-pip "$folder"
    "$parts/python/bin/pip" --python "$folder/bin/python" install --quiet --disable-pip-version-check "$@"
    echo "$*" >"$folder/stamp"
}

# One release of a Python package without what it depends on, for a PYTHONPATH.
need_release() {
    [ -d "$parts/releases/$1" ] && return
    "$parts/python/bin/pip" install --quiet --disable-pip-version-check --no-deps --target "$parts/releases/$1" "$1"
}

# A folder called $1, with the npm packages that follow.
need_node() {
    local folder=$parts/$1
    shift
    [ "$(cat "$folder/stamp" 2>/dev/null)" = "$*" ] && return
    need_package npm npm --version
    echo "Installing $*" >&2
    rm -rf "$folder"
    npm install --silent --prefix "$folder" --ignore-scripts --no-audit --no-fund "$@"
    echo "$*" >"$folder/stamp"
}

# What the status page and the Node router are checked with. Node looks for packages in ./node_modules.
need_web_tools() {
    need_package chromium chromium --version
    need_node web typescript@5.9 @types/node@20 @biomejs/biome@2.6.12 playwright-core@1.66.1 axe-core@4.14.1 \
        @nats-io/transport-node@3.4.0 @nats-io/kv@3.4.0
    ln -sfn "$parts/web/node_modules" node_modules
}
