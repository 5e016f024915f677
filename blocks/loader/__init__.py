"""The engine: workers, prefetch and transfer to the device."""
