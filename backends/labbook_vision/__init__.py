"""What the image backends share: data sets, augmentation, the classifier loop."""
