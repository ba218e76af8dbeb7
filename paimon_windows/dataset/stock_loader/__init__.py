"""What a dataset must do when torch's own `DataLoader` reads it.

    sampler --SampledIndex--> dataset --SampleDict--> collate_fn --batch--> to_device

A `WindowSampler`'s snapshot and random draws ride along on these values. A wrapper such as `Subset` makes plain
integers of the indices, which `indices.py` deals with. A `collate_fn`, or a trainer's copy to the device, makes a plain
dict of the batch, which `draws.py` deals with.
"""
