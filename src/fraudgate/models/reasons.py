"""Why a row gets no score. These reach logs and dead letters, so they never quote a value."""

GAP = "{} is null, and the model cannot handle a gap there"
UNSEEN = "{} holds a category that the model refuses"
UNUSABLE = "{} is outside the range that the model accepts"
RAISED = "the model raised {}"
NOT_A_PROBABILITY = "the model gave a score outside [0, 1]"
