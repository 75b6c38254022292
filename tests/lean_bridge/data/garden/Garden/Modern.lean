module

def secret : Nat := 7

theorem secret_eq : secret = 7 := rfl

public theorem seven_pos : 0 < 7 := by rw [← secret_eq]; decide
