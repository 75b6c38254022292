% Conjugation respects products.
include('group.ax').
fof(goal, conjecture, ! [G,X,Y] : mul(mul(G,mul(X,inv(G))),mul(G,mul(Y,inv(G)))) = mul(G,mul(mul(X,Y),inv(G)))).
