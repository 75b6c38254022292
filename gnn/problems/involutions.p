% Two involutions whose product is an involution commute.
include('group.ax').
fof(goal, conjecture, ! [X,Y] : ((mul(X,X) = e & mul(Y,Y) = e & mul(mul(X,Y),mul(X,Y)) = e) => mul(X,Y) = mul(Y,X))).
