"""The PyTorch back ends. They are imported only when a device asks for them."""
