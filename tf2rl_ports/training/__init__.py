"""What every port builds on: the contract, the registry, and how a run is started."""
