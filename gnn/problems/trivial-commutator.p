% Two elements commute if their commutator is the identity.
include('group.ax').
fof(goal, conjecture, ! [X,Y] : (mul(mul(X,Y),mul(inv(X),inv(Y))) = e => mul(X,Y) = mul(Y,X))).
