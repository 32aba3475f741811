#!/usr/bin/env bash
# Checks what a user of the crate relies on: every step, or the ones named.
#
#   features   each feature builds alone, and the library needs none of the command's dependencies
#   package    `cargo package` builds, and holds nothing but the crate
#   types      the public API names no third-party type that it should not
#   semver     whatever compiled against the commit in ci/api/baseline still does
# shellcheck source=ci/lib.sh
source "$(dirname "$0")/lib.sh"

SEMVER_CHECKS=0.51.0
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
work=$target/api
mkdir -p "$work"

fail() {
    echo "error: $*" >&2
    exit 1
}

# Prints the features in a manifest, one a line.
features_in() {
    sed -n '/^\[features\]/,/^\[/s/^\([a-z0-9_-]*\) = .*/\1/p' "$1"
}

# Writes the library in the current directory as rustdoc's JSON, to the file given.
describe() {
    # The format is unstable. Only rustdoc is let in on that, or every dependency would be rebuilt.
    printf '#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$@"\n' >"$work/rustdoc"
    chmod +x "$work/rustdoc"
    # Two trees share the target directory, and cargo would take one's documentation for the other's.
    rm -rf "$target"/debug/.fingerprint/ringwire-*/doc-lib-ringwire*
    RUSTDOC=$work/rustdoc cargo rustdoc --locked --lib --all-features --target-dir "$target" -- \
        -Z unstable-options --output-format json --document-hidden-items "${@:2}"
    mv "$target/doc/ringwire.json" "$1"
}

features() {
    local feature library
    for feature in "" $(features_in Cargo.toml); do
        cargo clippy --locked --no-default-features --features "$feature" -- -D warnings
    done
    cargo clippy --locked --all-features -- -D warnings

    library=$(cargo tree --locked --no-default-features --edges normal --prefix none)
    if grep -E '^(anyhow|clap|indicatif|plotters|toml|tracing-subscriber) ' <<<"$library"; then
        fail "the library depends on these, which only the command needs"
    fi
}

package() {
    local files
    files=$(cargo package --locked --allow-dirty --list)
    if grep -Ev '^((src|examples|docs)/|Cargo\.|README\.md$|CHANGELOG\.md$|LICENSE$|\.cargo_vcs_info)' <<<"$files"; then
        fail "these do not belong in the package"
    fi
    cargo package --locked --allow-dirty --all-features
}

types() {
    describe "$work/public.json"
    python3 ci/api/foreign_types.py "$work/public.json"
}

# Prints the baseline commit.
baseline() {
    local named
    named=$(grep -v '^#' ci/api/baseline)
    [[ $(git rev-parse --is-shallow-repository) == false ]] || git fetch --quiet --unshallow ||
        fail "the baseline needs the whole history"
    git rev-parse --quiet --verify "$named^{commit}" && return
    echo "history was rewritten and $named is gone; using the commit that named it" >&2
    git log -1 --format=%H -- ci/api/baseline
}

semver() {
    local commit gone tool=cargo-semver-checks
    if [[ $($tool --version 2>/dev/null) != "$tool $SEMVER_CHECKS" ]]; then
        # Optimised, as its manifest asks, it takes far longer to build than it would save.
        cargo install --locked --debug --version "$SEMVER_CHECKS" --root "$work/tools" \
            --config 'profile.dev.debug=false' --config 'profile.dev.package."*".opt-level=0' $tool
        tool=$work/tools/bin/$tool
    fi

    commit=$(baseline)
    rm -rf "$work/baseline"
    git archive --prefix=baseline/ "$commit" | tar -x -C "$work"
    gone=$(comm -23 <(features_in "$work/baseline/Cargo.toml" | sort) <(features_in Cargo.toml | sort))
    [[ -z $gone ]] || fail "features of the baseline are gone: $gone"

    # Private items tell the tool which traits are sealed.
    (cd "$work/baseline" && describe "$work/baseline.json" --document-private-items --cap-lints allow)
    describe "$work/current.json" --document-private-items --cap-lints allow
    "$tool" semver-checks --release-type minor \
        --baseline-rustdoc "$work/baseline.json" --current-rustdoc "$work/current.json"
}

steps=("$@")
((${#steps[@]})) || steps=(features package types semver)
for step in "${steps[@]}"; do
    [[ $step =~ ^(features|package|types|semver)$ ]] || fail "there is no step named $step"
    echo "== $step"
    started=$SECONDS
    "$step"
    echo "== $step passed in $((SECONDS - started)) s"
done
