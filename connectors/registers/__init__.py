"""Values that are packed into a device's memory and polled, as by Modbus and S7.

A protocol subclasses `settings`, implements `device.Device`, and hands it to `connector.build_connector`.
"""
