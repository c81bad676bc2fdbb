# The stopping criteria of CART, ID3, C4.5 and forest trees. Python passes them as a dict with these keys.

cdef struct GrowthLimits:
    int max_depth  # INT32_MAX if unlimited
    int max_leaf_nodes  # INT32_MAX if unlimited
    double min_samples_split
    double min_samples_leaf
    int max_features  # the number of features to sample at each node
    double min_gain  # a split with a smaller gain is rejected
    double min_impurity  # a node with at most this impurity is not split; 0 disables the check
