# Datasets that a study can name without a `datasets:` entry.
# All three are made offline from scikit-learn's copy of "Optical Recognition of Handwritten
# Digits" (E. Alpaydin and C. Kaynak, UCI Machine Learning Repository).

digits:
  generator: digits
  annotation: labels
  description: scikit-learn's 8×8 handwritten digits (Alpaydin and Kaynak, UCI).

digit-boxes:
  generator: scenes-with-boxes
  annotation: boxes
  description: Scenes composed from scikit-learn's digits, not photographs.

digit-masks:
  generator: scenes-with-masks
  annotation: masks
  description: Scenes composed from scikit-learn's digits, not photographs.
