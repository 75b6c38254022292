% A right inverse is the inverse.
include('group.ax').
fof(goal, conjecture, ! [X,Y] : (mul(X,Y) = e => Y = inv(X))).
