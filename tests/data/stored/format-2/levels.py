import aggsim


class Rate(aggsim.Objective):
    name, higher_is_better = "rate", True

    def score(self, outputs, samples):
        level = outputs[..., 0].sigmoid()
        harm = samples.link_signals[..., 0] * level[:, samples.links[0]]
        return (samples.signals[..., 0] * level).sum(1) - harm.square().sum(1)
