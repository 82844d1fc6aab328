"""All that relies on Flower's private names or on what its programs print.

Other packages import only the `__all__` of `flwr.app`, `flwr.clientapp`,
`flwr.serverapp` and `flwr.serverapp.strategy`. A port to another Flower starts here.
"""
