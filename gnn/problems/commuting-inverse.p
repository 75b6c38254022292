% What commutes with an element commutes with its inverse.
include('group.ax').
fof(goal, conjecture, ! [X,Y] : (mul(X,Y) = mul(Y,X) => mul(inv(X),Y) = mul(Y,inv(X)))).
