"""Facts about torch.compile that both a study's checks and the timed process need."""

WITH_OWN_GRAPHS = ("reduce-overhead", "max-autotune")  # the modes that use CUDA graphs
