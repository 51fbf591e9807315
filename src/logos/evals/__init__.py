"""Evaluations: logged sessions rehearsed with other agents, scored and compared, and the changes that they suggest."""
