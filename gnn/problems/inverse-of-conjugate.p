% The inverse of a conjugate.
include('group.ax').
fof(goal, conjecture, ! [G,X] : inv(mul(G,mul(X,inv(G)))) = mul(G,mul(inv(X),inv(G)))).
