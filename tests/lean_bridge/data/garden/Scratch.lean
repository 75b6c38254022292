theorem never_built : True := trivial
