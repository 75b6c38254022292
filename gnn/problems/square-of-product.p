% Two elements commute if squaring respects their product.
include('group.ax').
fof(goal, conjecture, ! [X,Y] : (mul(mul(X,Y),mul(X,Y)) = mul(mul(X,X),mul(Y,Y)) => mul(X,Y) = mul(Y,X))).
