% A group of exponent 2 is abelian.
include('group.ax').
fof(goal, conjecture, (! [X] : mul(X,X) = e) => ! [X,Y] : mul(X,Y) = mul(Y,X)).
