namespace List

theorem twin_map (xs : List Nat) : xs.map id = xs := by simp

theorem twin_reverse (xs : List Nat) : xs.reverse.reverse = xs := by simp

end List
