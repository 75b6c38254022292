% Cancellation on the right.
include('group.ax').
fof(goal, conjecture, ! [X,Y,Z] : (mul(X,Z) = mul(Y,Z) => X = Y)).
