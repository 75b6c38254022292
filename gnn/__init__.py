"""Clause graphs, the residual GCN over them, and the lemma policy that it is trained to be."""
