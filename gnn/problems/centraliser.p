% A centraliser is closed under division.
include('group.ax').
fof(goal, conjecture, ! [G,X,Y] : ((mul(G,X) = mul(X,G) & mul(G,Y) = mul(Y,G)) => mul(G,mul(X,inv(Y))) = mul(mul(X,inv(Y)),G))).
