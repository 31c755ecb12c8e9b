import java.io.*;
import java.util.*;
import weka.classifiers.Classifier;
import weka.classifiers.trees.J48;
import weka.core.*;

/** Runs Weka 3.6 as a black box on the tables that oracle.py writes to standard input. */
public class Oracle {
    static Attribute attribute(String name, int count) {
        FastVector values = new FastVector();
        for (int value = 0; value < count; value++) values.addElement("v" + value);
        return count == 0 ? new Attribute(name) : new Attribute(name, values);
    }

    static double[] numbers(DataInputStream in, int count) throws IOException {
        double[] numbers = new double[count];
        for (int at = 0; at < count; at++) numbers[at] = in.readDouble();
        return numbers;
    }

    public static void main(String[] commands) throws Exception {
        DataInputStream in = new DataInputStream(new BufferedInputStream(System.in));
        for (String command : commands) {
            // Rows, training rows and columns; each column's values; then weights and rows.
            double[] shape = numbers(in, 3);
            int columns = (int) shape[2];
            FastVector attributes = new FastVector();
            for (double count : numbers(in, columns))
                attributes.addElement(attribute("x" + attributes.size(), (int) count));
            Instances rows = new Instances("table", attributes, 0);
            rows.setClassIndex(columns - 1);
            for (double weight : numbers(in, (int) shape[0]))
                rows.add(new Instance(weight, numbers(in, columns)));

            String[] words = command.split(" ");
            Classifier model =
                Classifier.forName(words[0], Arrays.copyOfRange(words, 1, words.length));
            model.buildClassifier(new Instances(rows, 0, (int) shape[1]));
            StringBuilder line = new StringBuilder("answer ");
            line.append(model instanceof J48 ? (int) ((J48) model).measureTreeSize() : 0);
            for (int row = 0; row < rows.numInstances(); row++)
                line.append(' ').append((int) model.classifyInstance(rows.instance(row)));
            System.out.println(line);
        }
    }
}
