name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Build the sdist and the wheel
        run: |
          python -m pip install --disable-pip-version-check build
          python -m build
      - name: Check the tag against the package version and the changelog
        run: |
          version=${GITHUB_REF_NAME#v}
          if [ ! -f "dist/otel_agent_diff-$version.tar.gz" ]; then
            echo "::error::Tag $GITHUB_REF_NAME does not match __version__ in src/otel_agent_diff/__init__.py."
            exit 1
          fi
          awk -v version="$version" '/^## / { in_section = ($2 == version); next } in_section' CHANGELOG.md > notes.md
          if ! grep --quiet . notes.md; then
            echo "::error::CHANGELOG.md has no section '## $version'."
            exit 1
          fi
      - uses: actions/upload-artifact@v7
        with:
          name: release
          path: |
            dist/
            notes.md
          if-no-files-found: error

  # Only this job can write to the repository, and it runs none of the project's code or dependencies.
  publish:
    needs: [ci, build]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: release
      - name: Create the GitHub release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --title "$GITHUB_REF_NAME" --notes-file notes.md
