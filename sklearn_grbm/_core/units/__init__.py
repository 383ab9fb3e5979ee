"""The kinds of visible unit, one file each.

A kind implements ``rbm.Units`` and ``device.DeviceUnits``. Samplers, principles, training and
annealing know only those two interfaces, and import nothing from here.
"""
