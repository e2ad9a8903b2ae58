# List the recipes
default:
    @just --list

# Show the controllers at work on a real control plane
demo *args:
    cargo xtask demo {{args}}

# Run every test
test *args:
    cargo xtask test {{args}}

# Write deploy/ and docs/reference/ from the code
codegen *args:
    cargo xtask codegen {{args}}

# Run the fault trials
chaos *args:
    cargo xtask chaos {{args}}

# Run the benchmarks
bench *args:
    cargo xtask bench {{args}}

# Build container images
image *args:
    cargo xtask image {{args}}

# Build the files of a release
dist *args:
    cargo xtask dist {{args}}

# Check the dependencies' licences, duplicates and sources
deny:
    cargo xtask deny

# Run all that CI runs
ci:
    .ci/run
