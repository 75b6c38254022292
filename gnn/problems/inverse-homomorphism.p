% A homomorphism respects inverses.
include('group.ax').
fof(goal, conjecture, (! [X,Y] : h(mul(X,Y)) = mul(h(X),h(Y))) => ! [X] : h(inv(X)) = inv(h(X))).
