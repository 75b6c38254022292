namespace Array

theorem twin_map (xs : Array Nat) : xs.map id = xs := by simp

theorem twin_reverse (xs : Array Nat) : xs.reverse.reverse = xs := by simp

end Array
