"""The pytest plugin.

Every pytest run imports `plugin` and `config`. The other modules are imported only if a test uses the fixture or the
marker. Imports run one way: `plugin`, `hooks`, `replay`, `repeat` and `failures`, `fixture`, then `capture`,
`messages`, `rerun` and `config`. Only a test with `replay=True` imports `replay`.
"""
