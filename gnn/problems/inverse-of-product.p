% The inverse of a product.
include('group.ax').
fof(goal, conjecture, ! [X,Y] : inv(mul(X,Y)) = mul(inv(Y),inv(X))).
