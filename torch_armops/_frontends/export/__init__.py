"""From a model to a functional graph, with the conditions under which the two agree."""
