# The cases that `notebook.check` tries, under the name of each exercise's function. A list is passed as a NumPy array.
# The easiest case comes first. A hint names the mistake that its case is there to catch.

softmax:
  - given: {logits: [0.0, 0.0]}
    expected: [0.5, 0.5]
    hint: Take the exponential of each logit, and divide by the sum of those.
  - given: {logits: [0.0, 1.0, -1.0]}
    expected: [0.2447, 0.6652, 0.0900]
    hint: The largest logit gets the largest probability, and each step of 1 is a factor of e.
  - given: {logits: [1000.0, 1001.0, 999.0]}
    expected: [0.2447, 0.6652, 0.0900]
    hint: exp(1000) overflows. Only differences matter, so subtract the largest logit first.

class_activation_map:
  - given: {maps: [[[1.0, 2.0, 3.0]], [[10.0, 20.0, 30.0]]], weights: [1.0, 1.0]}
    expected: [[11, 22, 33]]
    hint: Sum over the channels, which are the first axis. Height and width remain.
  - given: {maps: [[[1.0, 0.0], [0.0, 0.0]], [[0.0, 1.0], [0.0, 1.0]]], weights: [2.0, 3.0]}
    expected: [[2, 3], [0, 3]]
    hint: Each weight belongs to a channel. NumPy lines up the last axes, so try weights[:, None, None].
  - given: {maps: [[[1.0, 0.0]], [[0.0, 1.0]]], weights: [1.0, -2.0]}
    expected: [[1, -2]]
    hint: Keep negative values. They mark the places that speak against the class.

pca_rebuild:
  - given: {rows: [[-1.0, -2.0], [0.0, 0.0], [1.0, 2.0]], count: 1}
    expected: [[-1, -2], [0, 0], [1, 2]]
    hint: Points on a line need one direction. Project them on it to get codes, and then go back to rows.
  - given: {rows: [[-2.0, 0.0], [2.0, 0.0], [0.0, 1.0], [0.0, -1.0]], count: 1}
    expected: [[-2, 0], [2, 0], [0, 0], [0, 0]]
    hint: Keep the directions of most variance. np.linalg.svd lists them first, and np.linalg.eigh lists them last.
  - given: {rows: [[-2.0, 10.0], [2.0, 10.0], [0.0, 11.0], [0.0, 9.0]], count: 1}
    expected: [[-2, 10], [2, 10], [0, 10], [0, 10]]
    hint: Subtract the mean row before you look for directions, and add it back at the end.
  - given: {rows: [[-2.0, 0.0], [2.0, 0.0], [0.0, 1.0], [0.0, -1.0]], count: 2}
    expected: [[-2, 0], [2, 0], [0, 1], [0, -1]]
    hint: Use as many directions as `count` says.

hottest:
  - given: {strength: [[1.0, 4.0], [3.0, 2.0]], share: 0.5}
    expected: [[0, 1], [1, 0]]
    hint: Return True at the strongest positions, in the shape of the map.
  - given: {strength: [[1.0, 2.0], [3.0, 100.0]], share: 0.75}
    expected: [[0, 1], [1, 1]]
    hint: The share is a share of the positions, and not of the peak. Sort them, or use a quantile.
  - given: {strength: [[0.0, 0.0], [0.0, 5.0]], share: 0.5}
    expected: [[0, 0], [0, 1]]
    hint: A position where the concept is absent is never marked, even if that leaves fewer.

mmd_squared:
  - given: {K: [[1.0, 0.0], [0.0, 1.0]], chosen: [0]}
    expected: 0.5
    hint: Add the mean within all points and the mean within the chosen ones, and subtract twice the mean between them.
  - given: {K: [[1.0, 0.5, 0.0], [0.5, 1.0, 0.0], [0.0, 0.0, 1.0]], chosen: [0, 1]}
    expected: 0.1944
    hint: K[chosen, chosen] is only a diagonal. For all pairs, use K[np.ix_(chosen, chosen)].
  - given: {K: [[1.0, 0.5], [0.5, 1.0]], chosen: [0, 1]}
    expected: 0
    hint: A set does not differ from itself. There are three means, and the mixed one counts twice.

r_squared:
  - given: {f: [1.0, 2.0, 3.0], f_hat: [1.0, 2.0, 3.0]}
    expected: 1
    hint: A perfect prediction scores 1. Subtract the ratio of the two sums from 1.
  - given: {f: [11.0, 12.0, 13.0], f_hat: [12.0, 12.0, 12.0]}
    expected: 0
    hint: The constant mean scores 0. Divide by the squared distances of f from its own mean.
  - given: {f: [1.0, 2.0, 3.0], f_hat: [3.0, 2.0, 1.0]}
    expected: -3
    hint: This is not a squared correlation, and it has no floor. A prediction can be worse than the mean.

sign_flip_p:
  - given: {leads: [1.0, 1.0, 1.0]}
    expected: 0.25
    hint: Of the 8 ways to choose signs, two give a sum as far from 0 as this one. Count both directions, and ties.
  - given: {leads: [1.0, -1.0]}
    expected: 1
    hint: The sum is 0, and every choice of signs is at least that far from 0.
  - given: {leads: [-3.0, -2.0, 1.0]}
    expected: 0.5
    hint: Compare absolute values on both sides, and keep each lead's size when you flip its sign.

rank_correlation:
  - given: {a: [1.0, 2.0, 3.0, 4.0], b: [1.0, 2.0, 3.0, 100.0]}
    expected: 1
    hint: Only the order counts. Correlate the ranks, and not the values.
  - given: {a: [2.0, 3.0, 1.0, 4.0], b: [1.0, 4.0, 2.0, 3.0]}
    expected: 0.6
    hint: argsort gives the order, and not the ranks. scipy.stats.rankdata gives the ranks.
  - given: {a: [0.0, 0.0, 1.0], b: [1.0, 2.0, 3.0]}
    expected: 0.8660
    hint: Equal values share the mean of their ranks. Maps have many equal zeros.
  - given: {a: [0.0, 0.0, 0.0], b: [1.0, 2.0, 3.0]}
    expected: 0
    hint: A flat map has no order. Return 0, and not NaN.

gini:
  - given: {importances: [1.0, 1.0, 1.0, 1.0]}
    expected: 0
    hint: Equal importances have no differences.
  - given: {importances: [0.0, 0.0, 0.0, 1.0]}
    expected: 0.75
    hint: Average over all n × n ordered pairs, each concept with itself included, and divide by twice the mean.
  - given: {importances: [30.0, 10.0]}
    expected: 0.25
    hint: The result must depend neither on the order nor on the unit.

duplicate_labels:
  - given: {correlations: [[1.0, 0.1], [0.1, 1.0]], threshold: 0.5}
    expected: [0, 1]
    hint: A concept with no duplicate keeps its own number.
  - given: {correlations: [[1.0, -0.9, 0.8], [-0.9, 1.0, -0.7], [0.8, -0.7, 1.0]], threshold: 0.5}
    expected: [0, 1, 0]
    hint: A group takes its lowest number. Concepts that avoid each other are no duplicates, so keep the sign.
  - given:
      correlations: [[1.0, 0.0, 0.0, 0.6], [0.0, 1.0, 0.6, 0.0], [0.0, 0.6, 1.0, 0.6], [0.6, 0.0, 0.6, 1.0]]
      threshold: 0.5
    expected: [0, 0, 0, 0]
    hint: 0 is like 3, 3 is like 2, and 2 is like 1. Pass the labels on until nothing changes.

remove_concept:
  - given: {rows: [[2.0, 3.0]], codes: [[2.0, 3.0]], vectors: [[1.0, 0.0], [0.0, 1.0]], concept: 0}
    expected: [[0, 3]]
    hint: Subtract the concept's code times its vector.
  - given: {rows: [[2.0, 3.0, 7.0]], codes: [[2.0, 3.0]], vectors: [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]], concept: 1}
    expected: [[2, 0, 7]]
    hint: Start from the real rows, and not from rebuilt ones. What no concept captures must stay.
  - given: {rows: [[1.0, 2.0], [3.0, 6.0]], codes: [[1.0], [2.0]], vectors: [[1.0, 2.0]], concept: 0}
    expected: [[0, 0], [1, 2]]
    hint: Each row has its own code. The part to subtract is an outer product.

nearest_correlation:
  - given: {codes: [[1.0, 2.0], [2.0, 4.0], [3.0, 6.0]]}
    expected: [1, 1]
    hint: The columns are the concepts, and np.corrcoef correlates rows.
  - given: {codes: [[1.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0], [0.0, 0.0, 1.0]]}
    expected: [0.5774, 0.5774, -0.5774]
    hint: Leave out each concept's correlation with itself. The highest of the others may be negative.

worst_group_accuracy:
  - given: {predicted: [0, 0, 1, 1], labels: [0, 0, 1, 1], marked: [true, false, true, false]}
    expected: 1
    hint: Every answer is right, so every group has an accuracy of 1.
  - given: {predicted: [0, 0, 0, 0, 1, 1], labels: [0, 0, 0, 1, 1, 1], marked: [true, true, false, true, false, false]}
    expected: 0
    hint: A group is one class with the mark or without it, so two classes make four. Take the lowest, not the mean.
  - given: {predicted: [0, 1, 1, 1], labels: [0, 0, 1, 1], marked: [true, true, false, false]}
    expected: 0.5
    hint: Two groups have no images here. Leave them out.

parts_needed:
  - given: {effects: [6.0, 3.0, 1.0], share: 0.8}
    expected: 2
    hint: The largest holds 60%, and the largest two hold 90%. Return a count, and not an index.
  - given: {effects: [1.0, 1.0, 8.0], share: 0.75}
    expected: 1
    hint: Take the largest first.
  - given: {effects: [5.0, -4.0, 1.0], share: 0.8}
    expected: 2
    hint: Effects for and against would cancel. Use their sizes, in the order and in the total.

mean_difference_cav:
  - given: {examples: [[1.0, 0.0]], others: [[0.0, 0.0]]}
    expected: [1, 0]
    hint: The vector points from the other images towards the examples.
  - given: {examples: [[3.0, 4.0]], others: [[0.0, 0.0]]}
    expected: [0.6, 0.8]
    hint: Scale it to length 1.
  - given: {examples: [[1.0, 5.0], [3.0, 5.0]], others: [[2.0, 0.0], [2.0, 1.0], [2.0, 2.0]]}
    expected: [0, 1]
    hint: The two sets may differ in size. Take each one's mean over its images, and then subtract.

matching_pursuit:
  - given: {row: [3.0, 1.0], vectors: [[1.0, 0.0], [0.0, 1.0]], steps: 1}
    expected: [3, 0]
    hint: One step chooses one concept. Its amount is the dot product of its vector and the row.
  - given: {row: [3.0, 1.0], vectors: [[1.0, 0.0], [0.96, -0.28], [0.0, 1.0]], steps: 2}
    expected: [3, 0, 1]
    hint: After each step, subtract what was explained. The next step looks only at what is left.
  - given: {row: [1.0, -5.0], vectors: [[1.0, 0.0], [0.0, 1.0]], steps: 1}
    expected: [1, 0]
    hint: Amounts are never negative. Choose the largest dot product, and not the largest in size.
  - given: {row: [-1.0, -2.0], vectors: [[1.0, 0.0], [0.0, 1.0]], steps: 2}
    expected: [0, 0]
    hint: If no dot product is positive, add nothing.
